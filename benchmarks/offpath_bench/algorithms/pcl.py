"""PCL and Unified PCL."""

from offpath import PCLLoss, UnifiedPCLLoss
from offpath_bench.algorithms.agent import Agent, Context, adam
from offpath_bench.algorithms.options import PCLOptions

AUTHORS_ADAM_EPSILON = 2e-4


def build(context: Context[PCLOptions], kind: type[PCLLoss] | type[UnifiedPCLLoss] = PCLLoss) -> Agent:
    options = context.options
    loss = kind.from_specs(
        context.observation_spec,
        context.action_spec,
        hidden=options.hidden,
        recurrent=context.partially_observed,
        temperature=options.temperature,
        path_length=options.path_length,
        critic_coeff=options.critic_coeff,
        front_padding=options.front_padding,
        reduction="sum",
    )
    loss.make_value_estimator(gamma=options.gamma).to(context.device)
    return Agent(
        loss=loss,
        policy=loss.policy(),
        optimizer=adam(loss.parameters(), options.learning_rate, eps=AUTHORS_ADAM_EPSILON),
        samples="paths",
        # As the authors do: a sum over time and a mean over episodes.
        loss_scale=1 / options.batch_size,
        max_grad_norm=options.max_grad_norm,
    )


def build_unified(context: Context[PCLOptions]) -> Agent:
    return build(context, UnifiedPCLLoss)
