"""Each kind of layer as its cfg section describes it: options, shapes and stored arrays."""
