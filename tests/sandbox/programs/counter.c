#include <netinet/in.h>
#include <stdio.h>
#include <unistd.h>

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8080)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&address, sizeof address) || listen(listener, 8))
        return 1;
    for (int count = 1;; count++) {
        int connection = accept(listener, NULL, NULL);
        dprintf(connection, "%d", count);
        close(connection);
    }
}
