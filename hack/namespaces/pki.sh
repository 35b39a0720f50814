# The cluster's certificate authority and kubeconfigs.
# shellcheck shell=bash

new_key() { openssl ecparam -name prime256v1 -genkey -noout -out "$PKI/$1.key"; }

new_cert() { # NAME SUBJECT [ALT-NAMES]
    new_key "$1"
    openssl req -x509 -new -days 365 -key "$PKI/$1.key" -subj "$2" -out "$PKI/$1.crt" \
        -CA "$PKI/ca.crt" -CAkey "$PKI/ca.key" -addext basicConstraints=critical,CA:FALSE \
        -addext extendedKeyUsage=serverAuth,clientAuth ${3:+-addext "subjectAltName=$3"}
}

new_kubeconfig() { # NAME SUBJECT SERVER [ALT-NAMES]: make a certificate, print its kubeconfig
    new_cert "$1" "$2" "${4:-}"
    cat <<END
apiVersion: v1
kind: Config
current-context: unpin
contexts: [{name: unpin, context: {cluster: unpin, user: $1}}]
clusters:
- name: unpin
  cluster:
    server: $3
    certificate-authority-data: $(base64 -w0 "$PKI/ca.crt")
users:
- name: $1
  user:
    client-certificate-data: $(base64 -w0 "$PKI/$1.crt")
    client-key-data: $(base64 -w0 "$PKI/$1.key")
END
}

create_pki() { # URL of the API server, as the host sees it
    mkdir "$PKI"
    new_key ca
    # Python 3.13 rejects a CA that has no keyUsage.
    openssl req -x509 -new -days 365 -key "$PKI/ca.key" -subj /CN=unpin -out "$PKI/ca.crt" \
        -addext keyUsage=critical,keyCertSign,digitalSignature
    new_key service-account
    new_cert apiserver /CN=kube-apiserver "$(printf 'IP:%s,' 127.0.0.1 "$API_IP" "$HUB_IP" "$API_SERVICE_IP"
        printf 'DNS:%s,' kubernetes{,.default{,.svc{,.cluster.local}}})DNS:localhost"
    new_kubeconfig admin /O=system:masters/CN=admin "$1" >"$RUN/kubeconfig"
}
