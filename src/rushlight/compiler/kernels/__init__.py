"""From graph to loop IR: what is fused into each kernel, and the schedule that it runs by."""
