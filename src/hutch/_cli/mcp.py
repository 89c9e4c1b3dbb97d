"""`hutch mcp`: an agent, or only its sandbox, as a tool for any MCP client."""

from __future__ import annotations

import argparse
from typing import Any

from hutch._cli.agent_flags import add_agent_arguments
from hutch._cli.input_output_flags import add_file_argument, add_output_dir_argument, checked_files
from hutch._cli.streams import reserve_stdout


def register(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "mcp",
        help="serve an agent, or the sandbox, to an MCP client",
        usage="hutch mcp [--sandbox] [flags]",
        description="Serve one tool over standard input and output: an agent that takes a task.",
    )
    parser.add_argument("--sandbox", action="store_true", help="serve a Python tool instead, with no model")
    add_file_argument(parser)
    add_output_dir_argument(parser)
    add_agent_arguments(parser)
    parser.set_defaults(handler=serve)


def serve(args: argparse.Namespace) -> int:
    from hutch._cli.mcp_tools import agent_tool, sandbox_tool
    from hutch._mcp_server import server

    server.require_sdk()
    files = checked_files(args.file)
    stdout = reserve_stdout()
    with (sandbox_tool if args.sandbox else agent_tool)(args, files) as tool:
        server.serve(tool, stdout)
    return 0
