from experiments.benchmark import main

main()
