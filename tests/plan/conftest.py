from lists import no_plug_ins  # noqa: F401
