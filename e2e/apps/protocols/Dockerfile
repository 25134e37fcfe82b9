FROM hearth.internal/python
COPY . /app
CMD ["python3", "/app/server.py"]
