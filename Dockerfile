FROM python:3.14-slim

# To read a host's transcripts, this must be the id of the user who owns them.
ARG USER_ID=1000
# New volumes take their owner and mode from these folders.
RUN useradd --create-home --uid "$USER_ID" throughline \
    && install --directory --mode 700 --owner throughline /data /secrets

WORKDIR /opt/throughline
COPY pyproject.toml requirements.txt README.md LICENSE ./
COPY adapters adapters
COPY sql sql
COPY throughline throughline
RUN python -m pip install --no-cache-dir --constraint requirements.txt ".[models]"
COPY docker /usr/local/bin

ENV THROUGHLINE_HOME=/data \
    THROUGHLINE_CACHE=/data/cache \
    PYTHONUNBUFFERED=1
USER throughline
WORKDIR /data
EXPOSE 7464
CMD ["throughline", "serve", "--host", "0.0.0.0", "--port", "7464"]
