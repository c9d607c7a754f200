FROM python:3.11-slim

# PyTorch's CPU wheels spare 5 GB. Pass an empty TORCH_INDEX to take the ordinary ones.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore PYTHONUNBUFFERED=1
WORKDIR /src

# Libraries first, so that a change to Lookback does not install them again.
COPY constraints.txt .
# Only torch and torchvision come from TORCH_INDEX, because its copies of their dependencies are older than the pins.
RUN if [ -n "$TORCH_INDEX" ]; then \
        pip install --constraint constraints.txt --no-deps --index-url "$TORCH_INDEX" torch torchvision; \
    fi \
    && pip install --constraint constraints.txt torch torchvision
COPY pyproject.toml .
# Any of `pretrained` and `onnx`, with a space between.
ARG EXTRAS=
RUN python -c "import sys, tomllib; project = tomllib.load(open('pyproject.toml', 'rb'))['project']; \
print(*sum(map(project['optional-dependencies'].get, sys.argv[1:]), project['dependencies']), sep='\n')" $EXTRAS \
        > /tmp/requirements.txt \
    && pip install --constraint constraints.txt --requirement /tmp/requirements.txt

COPY . .
RUN pip install --no-deps . \
    && install --mode 755 docker/as-owner docker/is-healthy /usr/local/bin \
    && useradd --uid 1000 --create-home lookback \
    && install --directory --mode 1777 /runs /cache

ENV XDG_CACHE_HOME=/cache
WORKDIR /
USER lookback
ENTRYPOINT ["lookback"]
