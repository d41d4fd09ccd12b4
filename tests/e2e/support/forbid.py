"""usage: forbid.py ERRNO|KILL CALL[,CALL...] COMMAND...

Runs COMMAND under a seccomp filter, as a container runtime would. A CALL written
NAME:POSITION:VALUE is forbidden only with that argument.
"""

import errno
import os
import resource
import sys

import seccomp


def main(action_name, system_calls, *command):
    if action_name == "KILL":
        action = seccomp.KILL_PROCESS
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    else:
        action = seccomp.ERRNO(getattr(errno, action_name))
    rules = seccomp.SyscallFilter(seccomp.ALLOW)
    for call in system_calls.split(","):
        name, *condition = call.split(":")
        arguments = []
        if condition:
            position, value = map(int, condition)
            arguments.append(seccomp.Arg(position, seccomp.EQ, value))
        rules.add_rule(action, name, *arguments)
    rules.load()
    os.execv(command[0], command)


if __name__ == "__main__":
    main(*sys.argv[1:])
