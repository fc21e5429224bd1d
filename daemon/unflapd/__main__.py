from unflapd.cli import main

main()
