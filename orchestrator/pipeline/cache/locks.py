from orchestrator.core.locks import try_lock as try_lock
from orchestrator.core.locks import wait_for_lock as wait_for_lock
