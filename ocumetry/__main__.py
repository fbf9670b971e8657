from ocumetry.cli import main

main()
