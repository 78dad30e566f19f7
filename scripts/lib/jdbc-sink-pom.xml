<!-- Lists the jars of Kafka Connect and of Debezium's JDBC sink, which the benchmark races. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>counterfoil</groupId>
  <artifactId>local-jdbc-sink</artifactId>
  <version>1</version>
  <packaging>pom</packaging>
  <repositories>
    <!-- Turns off a repository that the sink's parent declares, and that none of these jars needs. -->
    <repository>
      <id>confluent</id>
      <url>file:///none</url>
      <releases><enabled>false</enabled></releases>
      <snapshots><enabled>false</enabled></snapshots>
    </repository>
  </repositories>
  <dependencies>
    <!-- First, so that its versions of Jackson and of Kafka's client win over the sink's. -->
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>connect-runtime</artifactId>
      <version>4.4.0</version>
    </dependency>
    <dependency>
      <groupId>io.debezium</groupId>
      <artifactId>debezium-connector-jdbc</artifactId>
      <version>3.6.0.Final</version>
      <exclusions>
        <!-- It asks for a Hibernate whose connection pool could not be fetched. A later patch follows. -->
        <exclusion>
          <groupId>org.hibernate.orm</groupId>
          <artifactId>*</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
    <dependency>
      <groupId>org.hibernate.orm</groupId>
      <artifactId>hibernate-core</artifactId>
      <version>7.2.19.Final</version>
    </dependency>
    <dependency>
      <groupId>org.hibernate.orm</groupId>
      <artifactId>hibernate-agroal</artifactId>
      <version>7.2.19.Final</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
