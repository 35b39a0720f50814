# The image of the notebooks in this folder. Add the packages that your users need.
FROM docker.io/library/python:3.12-slim
RUN pip install --no-cache-dir --root-user-action=ignore --only-binary :all: 'jupyterlab==4.*' 'ipykernel==6.*' \
 && useradd --uid 1000 --create-home jupyter
COPY away.js /usr/local/share/jupyter/lab/static/
RUN page=/usr/local/share/jupyter/lab/static/index.html \
 && sed -i 's|</head>|<script src="{{page_config.fullStaticUrl}}/away.js"></script>&|' $page \
 && grep -q away.js $page
USER 1000
WORKDIR /home/jupyter
