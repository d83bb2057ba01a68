"""functions-framework on a socket that is already listening: `python function_server.py SOURCE DESCRIPTOR`.

Its own command takes only a port, which another program could take first, and which refuses calls during start-up.
"""

import sys

if __name__ == "__main__":
    from functions_framework import create_app
    from functions_framework._http import create_server
    from gunicorn.config import Config

    source, descriptor = sys.argv[1:]
    options: dict[str, object] = {"bind": f"fd://{descriptor}"}
    # Newer releases of gunicorn would leave a socket in the home folder.
    if "control_socket_disable" in Config().settings:
        options["control_socket_disable"] = True
    app = create_app("handle", source, "http")  # type: ignore[no-untyped-call]
    create_server(app, debug=False, **options).run("127.0.0.1", 0)  # type: ignore[no-untyped-call]
