"""Between planning and measuring: each model is made ready for each row, in every form needed.

models.py is the step. It has the workers of helper.py build, export and quantise, as the xbench
process runs none of a user's code.
"""
