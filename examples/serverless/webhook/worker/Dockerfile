FROM hearth.internal/python
COPY worker.py /app/
USER nobody
CMD ["python3", "-u", "/app/worker.py"]
