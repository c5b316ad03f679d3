"""Run as a script: trains, dies by SIGKILL before its Nth file operation, resumes; for many N."""

import gc
import itertools
import os
import signal
import sys
import traceback

import torch
import transformers

import sparring
import sparring.cluster.step  # imported once, so that each fork starts at once
import sparring.launch.planning
import sparring.training.trainer

STRIDE = 11


def train_in_a_fork(config, out, fatal_operation):
    """Whether the run got to its end."""
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert status in (0, -signal.SIGKILL), f"{out} failed"
        return status == 0
    operations = itertools.count()

    def audit(event, arguments):
        watched = event in ("open", "os.rename", "os.mkdir", "os.rmdir") and out in str(
            arguments[0]
        )
        if (watched or event == "os.remove") and next(operations) == fatal_operation:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(audit)
    try:
        sparring.train(config, out=out, resume=True, progress=False)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit("ray" in sys.modules)  # which only a cluster may need


if __name__ == "__main__":
    config, folder = sys.argv[1:]
    torch.set_num_threads(1)
    assert transformers.LlamaForCausalLM
    assert transformers.AutoTokenizer
    gc.freeze()  # or a fork's first collection would copy every page
    for operation in itertools.count(0, STRIDE):
        out = f"{folder}/killed-{operation:04d}"
        if train_in_a_fork(config, out, operation):
            break
        assert train_in_a_fork(config, out, None)
