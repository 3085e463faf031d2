"""A Ray Train job that saves its work when its pods get notice, and then lets them go.

Put your own code in `load`, `train_one_step` and `save`. TorchTrainer takes the same arguments.
"""

import argparse
import json
import pathlib
import sys
import tempfile
import time

import ray._private.state
import ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def load(folder):
    return json.loads((folder / "state.json").read_text())


def train_one_step(state, config):
    time.sleep(config["step_seconds"])
    state["step"] += 1


def save(state, folder, config):
    time.sleep(config["save_seconds"])
    (folder / "state.json").write_text(json.dumps(state))


def train(config):
    """Returns whether the training is complete."""
    context = ray.train.get_context()
    is_first = context.get_world_rank() == 0
    state = {"step": 0}
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            state = load(pathlib.Path(folder))

    def say(what):
        if is_first:
            print(f"{what} {state['step']} on {context.get_world_size()} workers", flush=True)

    say("Starting after step")
    while state["step"] < config["steps"]:
        train_one_step(state, config)
        say("Finished step")
        # Every worker must make this call, and `report`, equally often.
        has_notice = ray.train.get_preemption_info() is not None
        if has_notice or state["step"] % config["save_every"] == 0 or state["step"] == config["steps"]:
            with tempfile.TemporaryDirectory() as folder:
                checkpoint = None
                if is_first:
                    save(state, pathlib.Path(folder), config)
                    checkpoint = ray.train.Checkpoint.from_directory(folder)
                ray.train.report({"step": state["step"]}, checkpoint=checkpoint)
            say("Saved step")
        if has_notice:
            # A Ray node that has notice leaves as soon as nothing runs on it.
            return False
    return True


def let_nodes_go():
    """Waits until the workers that have notice are gone. If the head has notice too, exits."""
    # Ray has no public call for this.
    while draining := ray._private.state.state.get_draining_nodes():
        if ray.get_runtime_context().get_node_id() in draining:
            # Ray Train leaves this actor behind, and it would keep the head until the deadline.
            ray.kill(ray.get_actor("AutoscalingCoordinator", namespace="AutoscalingCoordinator"))
            sys.exit("The cluster is evicted; the next run resumes the training")
        time.sleep(1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--storage", required=True, help="a folder or bucket that all pods share")
    parser.add_argument("--name", required=True, help="a run resumes the earlier runs of its name")
    parser.add_argument("--min-workers", type=int, default=1)
    parser.add_argument("--max-workers", type=int, default=1)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--save-every", type=int, default=100, help="in steps")
    parser.add_argument("--step-seconds", type=float, default=1)
    parser.add_argument("--save-seconds", type=float, default=1)
    args = parser.parse_args()

    # Ray Train takes a function that returns for finished. So we start it again, on the workers that remain.
    while True:
        trainer = DataParallelTrainer(
            train,
            train_loop_config=vars(args),
            scaling_config=ray.train.ScalingConfig(
                num_workers=(args.min_workers, args.max_workers),
                elastic_resize_monitor_interval_s=10,
            ),
            run_config=ray.train.RunConfig(name=args.name, storage_path=args.storage),
        )
        if trainer.fit().return_value:
            return
        let_nodes_go()


if __name__ == "__main__":
    main()
