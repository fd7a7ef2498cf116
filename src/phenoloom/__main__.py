from phenoloom.cli.main import entry

entry()
