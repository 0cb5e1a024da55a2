"""Commands that write their names to the file `log`, so that a test can see their order."""

NOTE = "echo $TASKLOOM_TASK >> log"


def task(script="true", **keys):
    """A command that notes its name once its script has succeeded."""
    return {"run": f"{script}; {NOTE}", **keys}
