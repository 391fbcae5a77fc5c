from pleat.frontends.cli import main

main()
