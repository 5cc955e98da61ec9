"""Start-up is linear in the catalogue, by a count that does not depend on the machine's load."""

from tools.benchmarks.catalogue_size import catalogue, lines


def test_each_further_patch_costs_the_same():
    def cost(count):
        with catalogue(count) as folder:
            return lines(folder)

    small, medium, large = map(cost, (40, 140, 240))
    assert large - medium <= 1.01 * (medium - small)
