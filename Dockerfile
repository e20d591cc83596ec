# The image of the workbench and the workers. See docs/hosts.md.
ARG PYTHON_IMAGE=python:3.13-slim
FROM ${PYTHON_IMAGE}

# A new volume takes its owner from the folder that it is mounted on.
RUN echo 'lab:x:10001:10001::/home/lab:/bin/sh' >>/etc/passwd \
    && mkdir -p /home/lab/state/captures /home/lab/project \
    && chown -R 10001:10001 /home/lab \
    && python3 -m venv /opt/agentlab
ENV PATH=/opt/agentlab/bin:$PATH AGENTLAB_HOME=/home/lab/state PYTHONUNBUFFERED=1

ARG PIP_NO_INDEX=0
# The pattern lets the folder `wheels` be absent.
COPY requirements/run.txt wheel[s] /build/wanted/
RUN pip install --no-cache-dir --no-deps --find-links /build/wanted -r /build/wanted/run.txt
COPY . /build/source
RUN pip install --no-cache-dir --no-deps --find-links /build/wanted /build/source

USER 10001:10001
WORKDIR /home/lab/project
CMD ["agentlab-worker"]
