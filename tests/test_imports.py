from tests.support import public_modules, run_python


def test_importing_any_family_loads_nothing_heavy():
    names = ", ".join(module.__name__ for module in public_modules())
    loaded = run_python(f"import sys, {names}; print(*sys.modules)").split()
    heavy = "scipy.linalg scipy.optimize scipy.sparse scipy.special sklearn pandas matplotlib tqdm"
    assert set(heavy.split()).isdisjoint(loaded)


def test_subpackages_load_on_first_use():
    code = """
        import sys, cs725
        print("cs725.exceptions" in sys.modules, cs725.exceptions.__name__, hasattr(cs725, "nope"))
    """
    assert run_python(code).split() == ["False", "cs725.exceptions", "False"]
