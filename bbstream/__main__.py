from bbstream.cli import main

main()
