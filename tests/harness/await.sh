#!/bin/bash
# Returns once the file exists and is not empty.
# A timed read of a pipe that nobody writes to is a sleep that starts no process.
exec {silent}<> <(:)
until [ -s "$1" ]; do read -rt 0.05 -u "$silent"; done
exit 0
