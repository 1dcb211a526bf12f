from ntnindex.cli import main

main()
