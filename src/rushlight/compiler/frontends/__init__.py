"""From a model to graphs. Nothing below a frontend knows which one ran."""
