"""From graph to instructions: the shape prologue, the memory plan and the operator table."""
