"""Reads traces with Perfetto's own schema and trace processor."""

import json
import subprocess
from pathlib import Path

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace
from perfetto.trace_processor.platform import PlatformDelegate
from perfetto.trace_processor.protos import ProtoFactory

from support import ROOT

HERE = Path(__file__).parent
PROTOS = ProtoFactory(PlatformDelegate())


def parse(path):
    """The trace's packets, having checked that Perfetto's schema knows every field."""
    trace = Trace.FromString(Path(path).read_bytes())
    size = trace.ByteSize()
    trace.DiscardUnknownFields()
    assert trace.ByteSize() == size
    return trace.packet


def names(path):
    """The names of a trace's events."""
    return {name.name for packet in parse(path) for name in packet.interned_data.event_names}


def query(path, **queries):
    """Runs each `SELECT json_array(...)`, and returns their rows by name."""
    rpc = PROTOS.TraceProcessorRpc
    requests = PROTOS.TraceProcessorRpcStream()
    requests.msg.add(request=rpc.TPM_APPEND_TRACE_DATA, append_trace_data=Path(path).read_bytes())
    requests.msg.add(request=rpc.TPM_FINALIZE_TRACE_DATA)
    for sql in queries.values():
        requests.msg.add(request=rpc.TPM_QUERY_STREAMING).query_args.sql_query = sql
    command = ["node", HERE / "trace_processor.mjs", ROOT / ".tools/trace-processor"]
    output = subprocess.run(command, input=requests.SerializeToString(), stdout=subprocess.PIPE, check=True).stdout

    results, rows = [], []
    for reply in PROTOS.TraceProcessorRpcStream.FromString(output).msg:
        assert not (reply.fatal_error or reply.append_result.error or reply.query_result.error), reply
        for batch in reply.query_result.batch:
            rows += map(json.loads, batch.string_cells.split("\0")[:-1])
            if batch.is_last_batch:
                results.append(rows)
                rows = []
    return dict(zip(queries, results, strict=True))
