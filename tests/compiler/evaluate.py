from rushlight.compiler.graph.evaluation import evaluate as evaluate
