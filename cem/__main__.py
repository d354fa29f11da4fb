from cem.cli import main

main()
