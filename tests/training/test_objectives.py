"""Each out-of-distribution objective against its literal form or a known property."""

from itertools import combinations

import pytest
import torch
import torch.nn.functional as F
from scipy.stats import moment
from torch import nn
from torch.testing import assert_close
from vecformer_baselines.objectives import srgnn

from vecformer_cli import registry
from vecformer_cli.core import Batch, Output, Task, Widths
from vecformer_cli.models.base import Model
from vecformer_cli.models.encoders.propagation import neighbour_mean

ROWS = 60


class Plain(Model):
    width = 4

    def __init__(self):
        super().__init__()
        self.first, self.classifier = nn.Linear(5, 4), nn.Linear(4, 3)

    def forward(self, batch, rows=None):
        h = self.first(batch.x + neighbour_mean(batch.x, batch))[slice(None) if rows is None else rows]
        return Output(self.classifier(h), h)


@pytest.fixture
def batch():
    """The fourth environment has no row here."""
    torch.manual_seed(0)
    y, environment = torch.randint(3, (2, ROWS))
    return Batch(torch.randn(100, 5), torch.randint(100, (2, 150)), torch.arange(ROWS), y, environment)


def objective(name, **options):
    kind = registry.objectives.load(name)
    return kind(
        Plain(),
        Widths(5),
        Task.of_classes("abc"),
        kind.options_class(**options),
        *[4] * kind.needs_environments,
    )


def by_environment(batch, *tensors):
    return [[tensor[batch.environment == number] for tensor in tensors] for number in range(3)]


def assert_same_loss(got, expected, model):
    assert_close(got, expected)
    grads = (
        torch.autograd.grad(loss, list(model.parameters()), retain_graph=True) for loss in (got, expected)
    )
    assert_close(*grads)


def test_irm_equals_the_papers_penalty(batch):
    irm, terms = objective("irm", penalty=7), []
    for logits, y in by_environment(batch, irm.model(batch, batch.rows).logits, batch.y):
        slope = ((logits.softmax(1) - F.one_hot(y, 3)) * logits).sum(1).mean()
        terms.append(F.cross_entropy(logits, y) + 7 * slope**2)
    assert_same_loss(dict(irm(batch))["main"], sum(terms) / 3, irm.model)


def test_coral_equals_the_mean_over_pairs(batch):
    coral = objective("coral", penalty=3)
    logits, hidden, _ = coral.model(batch, batch.rows)
    pairs = combinations(by_environment(batch, hidden), 2)
    penalty = (
        sum(F.mse_loss(a.mean(0), b.mean(0)) + F.mse_loss(a.T.cov(), b.T.cov()) for (a,), (b,) in pairs) / 3
    )
    assert_same_loss(dict(coral(batch))["main"], F.cross_entropy(logits, batch.y) + 3 * penalty, coral.model)


def test_groupdro_moves_its_weights_to_the_worst_environment(batch):
    dro, q = objective("groupdro", group_lr=2), torch.ones(4)
    parts = by_environment(batch, dro.model(batch, batch.rows).logits, batch.y)
    risks = F.pad(torch.stack([F.cross_entropy(*part) for part in parts]), (0, 1))
    for _ in range(3):
        q = F.normalize(q * (2 * risks.detach()).exp(), 1, 0)
        assert_same_loss(dict(dro(batch))["main"], q @ risks, dro.model)


def test_mixup_equals_the_classifier_on_blended_vectors_and_labels(batch):
    mixup = objective("mixup")
    torch.manual_seed(1)
    got = dict(mixup(batch))["main"]
    torch.manual_seed(1)
    share, partners = torch.distributions.Beta(0.5, 0.5).sample(), torch.randperm(ROWS)
    h, y = (
        share * each + (1 - share) * each[partners]
        for each in (mixup.model(batch, batch.rows).hidden, F.one_hot(batch.y))
    )
    assert_same_loss(got, F.cross_entropy(mixup.model.classifier(h), y), mixup.model)


def test_dann_equals_gradient_reversal(batch):
    dann = objective("dann", penalty=0.3)
    losses, (logits, hidden, _) = dict(dann(batch)), dann.model(batch, batch.rows)
    reversed_hidden = 1.3 * hidden.detach() - 0.3 * hidden
    joint = F.cross_entropy(logits, batch.y) + F.cross_entropy(
        dann.discriminator(reversed_hidden), batch.environment
    )
    for group, parameters in dann.parameter_groups().items():
        assert_close(
            *(torch.autograd.grad(loss, parameters, retain_graph=True) for loss in (losses[group], joint))
        )


def test_srgnn_matches_central_moments_and_reweights_a_biased_sample(batch):
    method = objective("srgnn", penalty=2, least_weight=1)
    logits, hidden, _ = method.model(batch)
    h = hidden.detach().tanh()
    gaps = [
        h[:ROWS].mean(0) - h.mean(0),
        *torch.tensor(moment(h[:ROWS], [2, 3, 4, 5]) - moment(h, [2, 3, 4, 5])),
    ]
    expected = F.cross_entropy(logits[:ROWS], batch.y) + 2 * sum(gap.norm().float() for gap in gaps)
    assert_close(dict(method(batch))["main"], expected)

    population = torch.randn(4000, 3)
    sample = population[torch.rand(4000) < population[:, 0].sigmoid()]
    classes = (sample[:, 1] > 0).long()
    beta = srgnn.matching_weights(sample, population, classes, 0.2)
    assert (beta @ sample / len(beta) - population.mean(0)).norm() < (
        sample.mean(0) - population.mean(0)
    ).norm() / 4
    assert_close(torch.zeros(2).index_add(0, classes, beta), classes.bincount().float(), atol=0.1, rtol=0)


def test_eerms_editors_edit_each_node_once_and_learn_to_raise_the_variance(batch):
    eerm = objective("eerm", views=2, penalty=5)
    torch.manual_seed(1)
    got = dict(eerm(batch))["main"]
    torch.manual_seed(1)
    views = [editor(batch)[0] for editor in eerm.editors]
    risks = torch.stack([F.cross_entropy(eerm.model(view, batch.rows).logits, batch.y) for view in views])
    assert_same_loss(got, risks.mean() + 5 * risks.var(), eerm.model)
    before, after = (each.edge_index[1].bincount(minlength=100) for each in (batch, views[0]))
    assert set((after - before).tolist()) == {-1, 1}

    eerm.model.classifier.weight.data *= 10
    optimiser, variances = torch.optim.Adam(eerm.editors.parameters(), 0.05), []
    for _ in range(300):
        optimiser.zero_grad()
        next(eerm(batch))[1].backward()
        optimiser.step()
        variances.append(float(eerm.logged["penalty"]))
    assert sum(variances[-50:]) > 3 * sum(variances[:50])
