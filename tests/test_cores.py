import os

import pytest

from runner import cores

V2 = "30 25 0:26 {root} {top}/unified rw,nosuid shared:4 - cgroup2 cgroup2 rw"
V1 = "31 25 0:27 {root} {top}/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct"
CPUSET = "32 25 0:28 {root} {top}/cpuset rw - cgroup cgroup rw,cpuset"


def v1(folder, quota):
    return {f"{folder}/cpu.cfs_quota_us": f"{quota}\n", f"{folder}/cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("groups", "mounts", "root", "files", "expected"),
    [
        ("0::/", [V2], "/", {"unified/cpu.max": "200000 100000\n"}, 2),
        ("0::/", [V2], "/", {"unified/cpu.max": "max 100000\n"}, None),
        ("0::/", [V2], "/", {"unified/cpu.max": "10000 100000\n"}, 1),
        ("0::/", [V2], "/", {"unified/cpu.max": "125000 50000\n"}, 3),
        ("0::/", [V2], "/", {"unified/cpu.max": "nonsense"}, None),
        ("0::/a/b/c", [V2], "/", {"unified/a/cpu.max": "300000 100000", "unified/a/b/c/cpu.max": "max 100000"}, 3),
        ("0::/a/b", [V2], "/", {"unified/a/cpu.max": "800000 100000", "unified/a/b/cpu.max": "400000 100000"}, 4),
        ("0::/a", [V2], "/", {"unified/other/cpu.max": "100000 100000"}, None),
        ("0::/pod/a:b", [V2], "/pod", {"unified/a:b/cpu.max": "500000 100000"}, 5),
        ("0::/../outside", [V2], "/", {"unified/cpu.max": "100000 100000"}, None),
        ("4:cpu,cpuacct:/docker/abc", [V1], "/docker/abc", v1("cpu,cpuacct", 150000), 2),
        ("4:cpu,cpuacct:/a/b", [V1], "/", v1("cpu,cpuacct/a", 600000) | v1("cpu,cpuacct/a/b", -1), 6),
        ("4:cpu,cpuacct:/", [V1], "/", v1("cpu,cpuacct", -1), None),
        ("5:cpuset:/x\n4:cpu,cpuacct:/a\n0::/y", [CPUSET, V2, V1], "/", v1("cpu,cpuacct/a", 700000), 7),
        ("0::/", [], "/", {}, None),
    ],
)
def test_the_tightest_quota_of_nested_groups_counts(project, groups, mounts, root, files, expected):
    top = str(project / "sys fs").replace(" ", r"\040")
    lines = ["25 1 8:1 / / rw - ext4 /dev/sda1 rw", *(mount.format(root=root, top=top) for mount in mounts)]
    project.write("proc/cgroup", groups + "\n")
    project.write("proc/mountinfo", "\n".join(lines) + "\n")
    for name, content in files.items():
        project.write(f"sys fs/{name}", content)
    assert cores.cpu_quota(project / "proc") == expected


def test_there_is_no_quota_without_control_groups(project):
    assert cores.cpu_quota(project / "missing") is None


@pytest.mark.parametrize(("quota", "expected"), [(None, 64), (4, 4), (100, 64)])
def test_usable_cores_are_the_affinity_limited_by_the_quota(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    assert cores.usable_cores() == expected
