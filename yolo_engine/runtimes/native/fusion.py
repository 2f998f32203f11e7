"""Steps that give the same result for less work."""

from yolo_engine.runtimes.native.steps import LINEAR, Kind, Plan, Step, Tensor


def fuse(plan: Plan) -> None:
    _add_residuals_in_convolutions(plan)
    _cascade_pools(plan)


def only_reader(plan: Plan) -> dict[Step, Step]:
    """The steps whose whole output is read once, by the next step, and by nothing else."""
    readers = plan.readers()
    return {
        step: following
        for step, following in zip(plan.steps, plan.steps[1:], strict=False)
        if step.target.whole and step.target in following.inputs and readers.get(step.target.buffer) == [following]
    }


def _add_residuals_in_convolutions(plan: Plan) -> None:
    fused = set()
    for step, add in only_reader(plan).items():
        plain = add.kind == Kind.add and add.activation == LINEAR and add.alpha == add.beta == 1
        if plain and step.kind == Kind.gemm and add.target.whole:
            step.other, step.target = add.other if add.source == step.target else add.source, add.target
            fused.add(add)
    plan.steps = [step for step in plan.steps if step not in fused]


def _cascade_pools(plan: Plan) -> None:
    """In SPP, the pool of 13 is the pool of 5 on the pool of 9."""
    last: dict[Tensor, tuple[int, Tensor]] = {}
    for step in plan.steps:
        centred = step.size == 2 * step.padding + 1 and step.stride == (1, 1)
        if step.kind == Kind.maxpool and centred and step.source[1:4] == step.target[1:4]:
            radius, pooled = last.get(step.source, (0, step.source))
            last[step.source] = step.padding, step.target
            if radius < step.padding:
                step.source, step.padding, step.size = pooled, step.padding - radius, step.size - 2 * radius
