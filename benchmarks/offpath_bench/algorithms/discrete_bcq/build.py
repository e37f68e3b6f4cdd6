"""BCQ for discrete actions."""

from offpath import DiscreteBCQLoss
from offpath_bench.algorithms.agent import Agent, Context
from offpath_bench.algorithms.builders import Annealing, adam, after_encoder, chosen, target_updater
from offpath_bench.algorithms.discrete_bcq.spec import DiscreteBCQOptions


def build(context: Context[DiscreteBCQOptions]) -> Agent:
    options = context.options
    loss = DiscreteBCQLoss.from_specs(
        context.observation_spec,
        context.action_spec,
        hidden=options.hidden,
        threshold=options.threshold,
        loss_function=options.loss_function,
    )
    loss.make_value_estimator(gamma=options.gamma).to(context.device)
    optimizer = adam(loss.parameters(), options.learning_rate)
    return Agent(
        loss=loss,
        policy=loss.policy(),
        optimizer=optimizer,
        scheduler=Annealing(optimizer, context.updates) if options.anneal else None,
        target_updater=target_updater(loss, options.target_rate),
        critic=after_encoder(
            loss, lambda rows: chosen(loss.qvalue_network(rows)["action_value"], rows["action"])
        ),
    )
