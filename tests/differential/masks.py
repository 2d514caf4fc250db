"""Hides what differs from one run to the next. Masks in columns keep the width of the text they replace."""

import re
import socket
import string
import time
from datetime import UTC, datetime

# Both clusters count from here, so that an id has six digits and cannot be mistaken for another number.
FIRST_JOB = 731001
JOB = re.compile(r"(?<![1-9])731\d{3}(?!\d)")
DATE = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
EPOCH = re.compile(r"\b\d{10}\b")
ELAPSED = re.compile(r"(?<![\d:-])(0:|00:00:)[0-5]\d(?![\d:])")
PID_OR_PORT = re.compile(rf"((?:_PID|_PORT)=|Sid=\S*:|\b{re.escape(socket.gethostname())}:)\d+")
HOST = re.compile(rf"\b{re.escape(socket.gethostname())}\b")


def is_near(seconds):
    """Whether a date depends on the current time. Slurm's furthest such date is a year from now."""
    return abs(seconds - time.time()) < 400 * 86400


def mask_date(match):
    seconds = datetime.fromisoformat(match[0]).replace(tzinfo=UTC).timestamp()
    return "YYYY-MM-DDThh:mm:ss" if is_near(seconds) else match[0]


def normalise(text, root):
    """Jobs become <jobA>, <jobB> and so on as they appear, and a time under a minute loses its seconds."""
    text = text.replace(str(root), "/ROOT".ljust(len(str(root)), "_"))
    text = DATE.sub(mask_date, text)
    text = EPOCH.sub(lambda match: "<seconds_>" if is_near(int(match[0])) else match[0], text)
    text = PID_OR_PORT.sub(r"\1<number>", text)
    letters = dict(zip(dict.fromkeys(JOB.findall(text)), string.ascii_uppercase + string.ascii_lowercase))
    text = JOB.sub(lambda match: f"<job{letters[match[0]]}>", text)
    return HOST.sub("<host>", ELAPSED.sub(r"\1ss", text))
