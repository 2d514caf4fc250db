#!/bin/bash
# Returns once the file exists and is not empty.
until [ -s "$1" ]; do sleep 0.05; done
