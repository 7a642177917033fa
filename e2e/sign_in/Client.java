import java.sql.*;

class Client {
  public static void main(String[] arguments) throws Exception {
    var url = "jdbc:postgresql://" + System.getenv("PGHOST") + ":" + System.getenv("PGPORT") + "/shop";
    try (var connection = DriverManager.getConnection(url)) {
      connection.setAutoCommit(false);
      connection.createStatement().execute("CREATE TABLE batched (n int)");
      var insert = connection.prepareStatement("INSERT INTO batched VALUES (?)");
      for (int n = 1; n <= 1000; n++) {
        insert.setInt(1, n);
        insert.addBatch();
      }
      insert.executeBatch();
      connection.commit();

      var select = connection.prepareStatement("SELECT n FROM batched -- from JDBC");
      select.setFetchSize(64);
      int sum = 0;
      for (var rows = select.executeQuery(); rows.next(); ) sum += rows.getInt(1);
      if (sum != 500500 || !connection.getMetaData().getTables(null, null, "batched", null).next()) throw new AssertionError(sum);

      var slow = connection.createStatement();
      slow.setQueryTimeout(1);
      try {
        slow.execute("SELECT pg_sleep(600)");
      } catch (SQLException error) {
        if (error.getSQLState().equals("57014")) System.out.println("JDBC works");
      }
    }
  }
}
