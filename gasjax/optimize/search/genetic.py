"""Real-coded genetic algorithms."""

from typing import Literal, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from gasjax.errors import check_choice
from gasjax.numerics.arrays import Scalar, Setting, as_float
from gasjax.numerics.backend import get_tiny
from gasjax.optimize.search.driver import (
    AbstractSearch,
    Fitness,
    Points,
    sample_uniform,
    select_dimension,
)

# α of BLX-α crossover: a child's gene may lie α times the parents' distance beyond either parent.
BLEND_ALPHA = 0.5
TOURNAMENT_SIZE = 3
MUTATION_DECADES = 4.0


class _Population(NamedTuple):
    genes: Points
    fitness: Fitness


class Genetic(AbstractSearch[_Population]):
    """A real-coded genetic algorithm.

    With `"blend"` operators, parents are selected by tournaments of three and combined by blend
    crossover (BLX-0.5). The size of a mutation is log-uniform over four decades, up to half of the
    range. Each child replaces the member at its index unless that member is better.

    With `"textbook"` operators, parents are selected with probability proportional to
    1 / fitness, so the fitness must be positive. Crossover replaces one gene a by (1 − r) a + r b,
    and mutation moves one gene toward a bound by the fraction r (1 − progress)², for uniform r.
    The children replace all members but the best.

    Args:
        population: The number of members, at least 2.
        generations: The number of generations.
        crossover: The probability that a child combines its two parents.
        mutation: The probability that one gene of a child is mutated.
        operators: `"blend"` or `"textbook"`.
        record: Whether to keep every evaluated point in `Found.tried`.

    Raises:
        InputError: `operators` is unknown, or `population` or `generations` is not a valid count.
    """

    population: int = eqx.field(static=True, default=40)
    generations: int = eqx.field(static=True, default=100)
    crossover: Setting = eqx.field(default=0.9, converter=as_float)
    mutation: Setting = eqx.field(default=0.6, converter=as_float)
    operators: Literal["blend", "textbook"] = eqx.field(static=True, default="blend")

    def __check_init__(self) -> None:
        check_choice("operators", self.operators, ("blend", "textbook"))

    @classmethod
    def textbook(cls, population: int = 80, generations: int = 400) -> Self:
        """Build the search of Wu Guangpu's GA-RBF network.

        Args:
            population: The number of members.
            generations: The number of generations.

        Returns:
            A search with `"textbook"` operators, `crossover=0.3` and `mutation=0.1`.
        """
        return cls(population, generations, crossover=0.3, mutation=0.1, operators="textbook")

    def initialize_population(
        self, key: PRNGKeyArray, dimension_count: int
    ) -> tuple[_Population, Points]:
        (points,) = sample_uniform(key, (self.population, dimension_count))
        return _Population(points, jnp.full(self.population, jnp.inf)), points

    def propose_population(
        self,
        state: _Population,
        points: Points,
        fitness: Fitness,
        key: PRNGKeyArray,
        progress: Scalar,
    ) -> tuple[_Population, Points]:
        evaluated = _Population(points, fitness)
        if self.operators == "blend":
            return self._apply_blend_operators(state, evaluated, key)
        return self._apply_textbook_operators(state, evaluated, key, progress)

    def _apply_blend_operators(
        self, previous: _Population, evaluated: _Population, key: PRNGKeyArray
    ) -> tuple[_Population, Points]:
        member_count, gene_count = evaluated.genes.shape
        blend_draws, selection_draws, member_draws = sample_uniform(
            key,
            (member_count, gene_count),
            (TOURNAMENT_SIZE, 2, member_count),
            (5, member_count, 1),
        )
        crossover_draw, mutation_draw, gene_draw, size_draw, sign_draw = member_draws
        survivors = _select_members(previous.fitness < evaluated.fitness, previous, evaluated)
        first, second = survivors.genes[_select_by_tournament(survivors.fitness, selection_draws)]
        blend = blend_draws * (1 + 2 * BLEND_ALPHA) - BLEND_ALPHA
        blend *= crossover_draw < self.crossover
        step = jnp.sign(sign_draw - 0.5) * 0.5 * 10 ** (-MUTATION_DECADES * size_draw)
        step *= mutation_draw < self.mutation
        children = first + blend * (second - first)
        return survivors, children + step * select_dimension(gene_draw, gene_count)

    def _apply_textbook_operators(
        self, previous: _Population, evaluated: _Population, key: PRNGKeyArray, progress: Scalar
    ) -> tuple[_Population, Points]:
        member_count, gene_count = evaluated.genes.shape
        selection_draws, member_draws = sample_uniform(key, (2, member_count), (7, member_count, 1))
        crossover_draw, crossed_gene_draw, blend, *mutation_draws = member_draws
        mutation_draw, mutated_gene_draw, step, bound_draw = mutation_draws
        elite_genes = previous.genes[jnp.argmin(previous.fitness)][None]
        elite = _Population(elite_genes, previous.fitness.min())
        is_worst = jnp.arange(member_count) == jnp.argmax(evaluated.fitness)
        is_replaced = is_worst & (elite.fitness < evaluated.fitness)
        survivors = _select_members(is_replaced, elite, evaluated)
        first, second = survivors.genes[_select_by_roulette(survivors.fitness, selection_draws)]
        blend *= crossover_draw < self.crossover
        blend *= select_dimension(crossed_gene_draw, gene_count)
        children = first + blend * (second - first)
        step *= (mutation_draw < self.mutation) * (1 - progress) ** 2
        step *= select_dimension(mutated_gene_draw, gene_count)
        return survivors, children + step * ((bound_draw > 0.5) - children)


def _select_members(
    condition: Bool[Array, " member"], if_true: _Population, if_false: _Population
) -> _Population:
    genes = jnp.where(condition[:, None], if_true.genes, if_false.genes)
    return _Population(genes, jnp.where(condition, if_true.fitness, if_false.fitness))


def _select_by_tournament(
    fitness: Fitness, draws: Float[Array, "candidate ..."]
) -> Int[Array, "..."]:
    """The index with the lowest fitness among the candidates that the uniform `draws` select."""
    best, *candidates = (draws * len(fitness)).astype(int)
    for candidate in candidates:
        best = jnp.where(fitness[candidate] < fitness[best], candidate, best)
    return best


def _select_by_roulette(fitness: Fitness, draws: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    """Map uniform `draws` to indices, with probabilities proportional to 1 / fitness."""
    cumulative = jnp.cumsum(1 / jnp.clip(fitness, get_tiny() ** 0.5, get_tiny() ** -0.5))
    return jnp.sum(cumulative[:-1] < cumulative[-1] * draws[..., None], axis=-1)
