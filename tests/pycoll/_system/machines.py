"""Made-up machines, as sysfs shows them."""

from pycoll._system import hardware, quotas

MIB = 1 << 20


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


def machine(root, cores, per_cache, per_node, last_mib=32):
    """Each core has a second thread, numbered after all the first ones, as Linux does on x86."""

    def near(core, count):
        first = core % cores // count * count
        return ",".join(f"{at}-{at + count - 1}" for at in (first, first + cores))

    files = {f"node/node{n // per_node}/cpulist": near(n, per_node) for n in range(cores)}
    files["node/node99/cpulist"] = ""  # memory alone
    for core in range(2 * cores):
        levels = [(1, 32, 1), (1, 32, 1), (2, 1024, 1), (3, last_mib << 10, per_cache)]
        for index, (level, kib, count) in enumerate(levels):
            shown = {"level": level, "size": f"{kib}K", "shared_cpu_list": near(core, count)}
            files |= {f"cpu/cpu{core}/cache/index{index}/{k}": v for k, v in shown.items()}
    return write(root, files)


def pin(patch, sysfs, core):
    """Have the communicators that this rank makes believe that it is pinned there."""
    patch(hardware, "affinity", lambda: hardware.read_affinity(sysfs, frozenset([core])))
    patch(quotas, "core_budget", lambda: 1 << 20)
