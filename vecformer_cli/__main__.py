from vecformer_cli.commands.app import main

main()
