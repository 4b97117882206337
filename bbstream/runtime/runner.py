"""Takes one pipeline from its start to the command's exit status."""

import logging
from contextlib import closing

from bbstream.connectors.protocols import Fenced, Stopped
from bbstream.errors import BbstreamError
from bbstream.runtime.io.endpoints import is_trial
from bbstream.runtime.pipeline import Pipeline

logger = logging.getLogger(__name__)


def run(pipeline: Pipeline) -> None:
    """Return if the run succeeded, and raise `BbstreamError` if not."""
    spec = pipeline.spec
    if is_trial(spec, pipeline.options) and (spec.alert_addresses or spec.rejects_to):
        logger.warning(
            "--to takes the reports elsewhere, so this run pages nobody, and writes to none of "
            "the spec's destinations."
        )
    with closing(pipeline):
        try:
            pipeline.start()
            while pipeline.step():
                pass
        except Stopped:
            _check_exit_in_outage(pipeline)
            return
        except (Fenced, BrokenPipeError):
            raise  # page nobody: another copy has taken over, or the reports' reader has quit
        except Exception as error:
            pipeline.fail(error, is_final=True)
            raise
    logger.info("%s", pipeline.status.records)
    pipeline.conclude()


def _check_exit_in_outage(pipeline: Pipeline) -> None:
    pipeline.gates.stop_early()
    if not pipeline.keeps_state:
        raise BbstreamError("Stopped while waiting for Kafka. Some reports may not have been sent.")
    logger.info("Stopped while waiting for Kafka. The next run goes on from the last commit.")
