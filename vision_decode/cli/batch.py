from vision_decode.cli.options import Commands


def register(commands: Commands) -> None:
    pass
