PYTHON ?= python3
VENV := .venv

BENCH ?= throughput

.PHONY: check test test-slow docs demo bench clean

check: $(VENV)/.has-tox
	$(VENV)/bin/python -m tox run -- -n 2 --no-processes

test: $(VENV)/.has-tox
	$(VENV)/bin/python -m tox

test-slow: $(VENV)/.has-tox
	$(VENV)/bin/python -m tox run -e slow

docs: $(VENV)/.has-tox
	$(VENV)/bin/python -m tox run -e docs

demo: $(VENV)/.has-package
	cd sample_project && ../$(VENV)/bin/python -m demo

bench: $(VENV)/.has-peers
	$(VENV)/bin/python -m benchmarks.$(BENCH)

clean:
	rm -rf $(VENV) .tox build dist *.egg-info sample_project/demo-output

$(VENV)/.created:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10))' || \
		{ echo 'Python 3.10 or later is needed; name one with PYTHON=python3.x' >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)
	@touch $@

$(VENV)/.has-tox: $(VENV)/.created
	$(VENV)/bin/python -m pip install --quiet 'tox>=4'
	@touch $@

$(VENV)/.has-peers: $(VENV)/.has-package
	$(VENV)/bin/python -m pip install --quiet --editable '.[bench]'
	@touch $@

$(VENV)/.has-package: $(VENV)/.created setup.cfg pyproject.toml
	$(VENV)/bin/python -m pip install --quiet --editable .
	@touch $@
