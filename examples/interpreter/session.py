"""A code interpreter whose variables survive a suspend and a fork. From the checkout's root:

hearth image build interpreter examples/interpreter
pip install ./sdk/python && python3 examples/interpreter/session.py
"""

from hearth import Sandbox


def run(sandbox: Sandbox, cell: str) -> str:
    outcome = sandbox.request("POST", "/", content=cell).raise_for_status().json()
    return str(outcome["error"] or outcome["value"])


with Sandbox("interpreter") as original:
    run(original, "primes = [n for n in range(2, 100) if all(n % d for d in range(2, n))]")

    original.suspend()
    print("after a suspend:", run(original, "len(primes)"))

    with original.fork()[0] as branch:
        print("in a fork:", run(branch, "del primes[3:]; len(primes)"))
    print("in the original:", run(original, "len(primes)"))
