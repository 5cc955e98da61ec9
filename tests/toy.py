"""A toy package with a wrong answer, and a plug-in that corrects it."""

PLUGIN = """
def fix(edits):
    import toy
    edits.set(toy, "ANSWER", 42)

def check():
    import toy
    assert toy.ANSWER == 42, f"the answer is {toy.ANSWER}"

def patch(id, **fields):
    defaults = dict(summary="The answer is right.", symptom="41", target="toy", apply=fix, check=check)
    return Patch(id=id, **{**defaults, **fields})

PATCHES = [%s]
"""


def install(sandbox, patches='patch("toy.answer")'):
    sandbox.write("toy/__init__.py", "__version__ = '1.5'\nANSWER = 41\n")
    sandbox.plugin(PLUGIN % patches)
