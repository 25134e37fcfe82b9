FROM hearth.internal/python
COPY . /
CMD ["python3", "-u", "/server.py"]
