from pleat.cli import main

main()
