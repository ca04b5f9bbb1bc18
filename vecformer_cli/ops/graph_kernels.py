"""The numba kernels behind `datasets.adjacency.Adjacency`. `starts` and `columns` are a graph in CSR."""

import numpy as np

from vecformer_cli.ops.jit import kernel


@kernel
def sums(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        total = out[row]
        for entry in range(starts[row], starts[row + 1]):
            other = values[columns[entry]]
            for k in range(len(total)):
                total[k] += other[k]


@kernel
def maxima(starts: np.ndarray, columns: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """A row without entries is left as it is."""
    for row in range(len(out)):
        most = out[row]
        for entry in range(starts[row], starts[row + 1]):
            other = values[columns[entry]]
            for k in range(len(most)):
                most[k] = other[k] if entry == starts[row] else max(most[k], other[k])


@kernel
def triangles(starts: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """At each node. Each edge is followed towards its end of higher degree, so hubs cost little."""
    nodes = len(starts) - 1
    firsts, higher, found = np.zeros(nodes + 1, np.int64), np.empty(len(columns) // 2, np.int32), 0
    for node in range(nodes):
        for other in columns[starts[node] : starts[node + 1]]:
            lead = (starts[other + 1] - starts[other]) - (starts[node + 1] - starts[node])
            if lead > 0 or (lead == 0 and other > node):
                higher[found] = other
                found += 1
        firsts[node + 1] = found
    counts, is_near = np.zeros(nodes, np.int64), np.zeros(nodes, np.bool_)
    for node in range(nodes):
        for second in higher[firsts[node] : firsts[node + 1]]:
            is_near[second] = True
        for second in higher[firsts[node] : firsts[node + 1]]:
            for third in higher[firsts[second] : firsts[second + 1]]:
                if is_near[third]:
                    counts[node] += 1
                    counts[second] += 1
                    counts[third] += 1
        for second in higher[firsts[node] : firsts[node + 1]]:
            is_near[second] = False
    return counts


@kernel
def peel(
    starts: np.ndarray, columns: np.ndarray, degree: np.ndarray, order: np.ndarray, firsts: np.ndarray
) -> None:
    """Lowers each `degree` to the node's core number (Batagelj and Zaveršnik, 2003).

    `order` sorts the nodes by degree, and `firsts` says where each degree starts in it.
    """
    place = np.empty_like(order)
    for at in range(len(order)):
        place[order[at]] = at
    for at in range(len(order)):
        node = order[at]
        for other in columns[starts[node] : starts[node + 1]]:
            if degree[other] > degree[node]:  # it moves to the front of its run, which then starts later
                front = firsts[degree[other]]
                swapped = order[front]
                order[front], order[place[other]] = other, swapped
                place[swapped], place[other] = place[other], front
                firsts[degree[other]] += 1
                degree[other] -= 1
