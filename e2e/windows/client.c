/* Prints the first bytes from the port on 127.0.0.1 that the variable in its argument names. */
#include <stdio.h>
#include <stdlib.h>
#include <winsock2.h>

int main(int count, char **arguments) {
  WSADATA data;
  char greeting[64] = {0};
  if (count != 2 || !getenv(arguments[1]) || WSAStartup(MAKEWORD(2, 2), &data)) return 2;
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(getenv(arguments[1])))};
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  SOCKET connection = socket(AF_INET, SOCK_STREAM, 0);
  if (connect(connection, (struct sockaddr *)&address, sizeof address)) return 3;
  if (recv(connection, greeting, sizeof greeting - 1, 0) <= 0) return 1;
  return puts(greeting) < 0;
}
