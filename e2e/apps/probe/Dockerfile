FROM hearth.internal/python
COPY . /
CMD ["python3", "/probe.py"]
